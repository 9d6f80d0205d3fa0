"""The dashboard's pages, under /ui. They show only what the API tells the signed-in user."""
