"""Other ways to the same answers. Only the child processes that time them import them."""
