"""What stands between a user's call and the runtime: checks, settings and the compiled methods."""
