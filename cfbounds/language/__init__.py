"""The one language of queries, assumptions and mechanisms: text to tree, and back."""
