"""A model looked at directly: the three steps, twin networks, its tables and samples of it."""
