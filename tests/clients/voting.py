"""Builds the drivers' "vote" cases and a peer's responses, and reads the outcomes."""

from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import case, essence
from tests.clients.peers import playing


def voting(*, key=True, scorer=False, streams=False, texts=None, **options):
    own = {"key": key, "scorer": scorer, "streams": streams, "texts": texts}
    return case("vote", **options) | own


def play(drive, plays, *cases):
    """Returns the outcomes, and the requests that were not streamed."""
    with playing(plays) as player:
        return drive({"address": player.address, "cases": cases})[0], player.requests


def ranked(outcome):
    response = essence(outcome)
    return [response.candidates[index] for index in response.ranking]


def texts(outcome):
    return [candidate.text for candidate in ranked(outcome)]


def scores(outcome):
    return {candidate.text: candidate.scores.score for candidate in ranked(outcome)}


def reasons(outcome):
    return [candidate.invalid_reason for candidate in essence(outcome).candidates]


def sent(*candidates, **more):
    """A response that ranks its candidates in order. Each is a text, or the fields of one."""
    fields = [{"text": each} if isinstance(each, str) else each for each in candidates]
    pool = [
        pb.Candidate(**{"index": index, "valid": True, "scores": {"score": -index}} | own)
        for index, own in enumerate(fields)
    ]
    ranking = [each.index for each in pool if each.valid]
    best = pool[ranking[0]] if ranking else None
    return pb.GenerateResponse(best=best, candidates=pool, ranking=ranking, **more)
