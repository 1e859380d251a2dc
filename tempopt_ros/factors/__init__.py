"""What an arm's motion costs and must obey, as factors of the chain."""
