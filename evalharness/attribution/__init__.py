"""Finding the edits between base's request and head's, and attributing a regression to them."""
