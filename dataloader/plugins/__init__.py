"""The source contract, and how sources are found."""
