"""The site's say: its policy, its decisions on studies, their enforcement, and the record of what left."""
