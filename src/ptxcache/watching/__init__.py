"""What a compiler touched: watching it (`programs`, `libraries`), writing that down (`record`), and checking later."""
