"""The label base: users' tags, answers and notes on objects, stored independently of any result."""
