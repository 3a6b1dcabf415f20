"""Who the ranks are and how they meet. Below the API, only this folder imports mpi4py."""
