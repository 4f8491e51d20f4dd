"""Read messages in each vendor's form, and write them as Chat Completions has them."""
