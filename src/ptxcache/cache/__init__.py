"""The one route that every compile and link takes, and the jobs that take it."""
