"""The plain, frozen values that pass between layers. The proto documents their fields."""
