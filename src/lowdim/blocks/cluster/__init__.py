"""Mapping and reducing over the chunks of a Dask array. It loads only when one is passed."""
