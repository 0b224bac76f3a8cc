"""Small C libraries that catch compilers in any process. They only forward, and decide nothing about entries."""
