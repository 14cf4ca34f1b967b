"""One module a section. Each has a `report(settings)` that yields blocks of Markdown."""
