"""The web page. It reads the same views as the command line, and its actions are calls of the campaign service."""
