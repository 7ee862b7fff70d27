"""Tables, arrays and models on disk."""
