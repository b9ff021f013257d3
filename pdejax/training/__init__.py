"""The state, the one step, the one loop and the optimisers. Nothing here knows of folders."""
