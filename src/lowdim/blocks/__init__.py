"""Input checks, and mapping and reducing over blocks of rows within a memory budget."""
