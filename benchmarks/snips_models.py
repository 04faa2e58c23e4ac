"""A plain Pydantic model for each SNIPS intent, as a new user might write it."""

from pydantic import BaseModel, Field, create_model

_DESCRIPTIONS = {
    "AddToPlaylist": {
        "music_item": "The kind of thing to add, such as song or album",
        "entity_name": "The title of the thing to add",
        "artist": "The name of the musician",
        "playlist_owner": "The word that says whose playlist it is",
        "playlist": "The name of the playlist",
    },
    "BookRestaurant": {
        "restaurant_name": "The name of the restaurant",
        "restaurant_type": "The kind of place, such as bar or diner",
        "cuisine": "The style of cooking",
        "served_dish": "A dish that it should serve",
        "facility": "An amenity that it should have",
        "sort": "How well it should be rated",
        "party_size_number": "How many people are coming",
        "party_size_description": "Who is coming",
        "timeRange": "When the booking is for",
        "spatial_relation": "How near or far it should be",
        "poi": "A landmark or a person's place",
        "city": "The city",
        "state": "The US state",
        "country": "The country",
    },
    "GetWeather": {
        "condition_description": "The weather asked about, such as rain",
        "condition_temperature": "The temperature word, such as cold",
        "timeRange": "The time or date",
        "current_location": "The words for where the speaker is",
        "spatial_relation": "How near or far the place is",
        "geographic_poi": "The name of a park or other landmark",
        "city": "The city",
        "state": "The US state",
        "country": "The country",
    },
    "PlayMusic": {
        "music_item": "The kind of thing to play, such as song or album",
        "sort": "Which ones to pick, such as newest",
        "artist": "The name of the musician",
        "track": "The title of the song",
        "album": "The title of the album",
        "playlist": "The name of the playlist",
        "genre": "The genre",
        "year": "The year or decade",
        "service": "The streaming service",
    },
    "RateBook": {
        "object_select": "The word that points to the book, such as current",
        "object_type": "The kind of book, such as novel",
        "object_name": "The title",
        "object_part_of_series_type": "The word for a series of books",
        "rating_value": "The rating given",
        "best_rating": "The highest possible rating",
        "rating_unit": "The unit of the rating",
    },
    "SearchCreativeWork": {
        "object_type": "The kind of work, such as book or game",
        "object_name": "The title of the work",
    },
    "SearchScreeningEvent": {
        "movie_name": "The title of the film",
        "movie_type": "The word for the kind of films",
        "object_type": "The words for the listing, such as schedule",
        "location_name": "The name of the cinema chain",
        "object_location_type": "The word for the venue, such as cinema",
        "spatial_relation": "How near it should be",
        "timeRange": "The time or date",
    },
}

MEANINGS = {
    "AddToPlaylist": "Add music to a playlist",
    "BookRestaurant": "Reserve a table",
    "GetWeather": "Ask about the weather",
    "PlayMusic": "Play some music",
    "RateBook": "Give a book a rating",
    "SearchCreativeWork": "Find a book, film, game or other work by its title",
    "SearchScreeningEvent": "Find what is showing at a cinema, and when",
}


def model_for(intent: str) -> type[BaseModel]:
    """Each field is `name: str | None = Field(None, description=...)`, and is verbatim."""
    fields = {
        name: (str | None, Field(None, description=text, json_schema_extra={"x-verbatim": True}))
        for name, text in _DESCRIPTIONS[intent].items()
    }
    return create_model(intent, **fields)  # type: ignore[call-overload, no-any-return]
