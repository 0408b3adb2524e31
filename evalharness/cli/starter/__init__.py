"""The files that `init` writes, and the project detection that adapts them."""
