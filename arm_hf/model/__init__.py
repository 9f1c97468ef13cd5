"""Everything that ships with a checkpoint: flat siblings that import only each other and the libraries."""
