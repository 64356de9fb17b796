"""The stated limits. Input past one is refused before any long work starts."""

MAX_VARIABLES = 1000
MAX_LAGS = 200
MAX_CATEGORIES = 32
MAX_STEPS = 1_000_000
