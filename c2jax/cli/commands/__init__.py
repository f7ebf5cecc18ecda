"""One module for each command, under the command's name. Its function `command` is found without being listed."""
