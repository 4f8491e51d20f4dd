"""Count the tokens of a request. Nothing here depends on fitting or pricing."""
