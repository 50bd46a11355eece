"""The one client for a server's HTTP API, whether specview started the server or not."""
