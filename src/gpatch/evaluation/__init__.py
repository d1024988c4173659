"""The one scorer, for every experiment."""
