"""Light curves in memory, as the searches and reports use them."""
