"""Finding the rows near others, on the calling thread alone: OpenMP would hang after a fork."""
