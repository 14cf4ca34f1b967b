"""Why an interval is wide, what would narrow it, and how it moves with the assumptions."""
