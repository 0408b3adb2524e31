"""Commands that write case files from other sources. Only the command line imports them."""
