"""What a user knows about a model, as checked and immutable values. No inference is done here."""
