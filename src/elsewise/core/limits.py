"""The stated limits. Input past one is refused before any long work starts."""

MAX_VARIABLES = 1000
MAX_LAGS = 200
# The measured states, and all variables, whose sensors a fit models.
MAX_SMOOTHED_STATES, MAX_SMOOTHED_VARIABLES = 32, 128
MAX_CATEGORIES = 32
MAX_STEPS = 1_000_000
MAX_SOLVED_STEPS, MAX_RESPONSE_STEPS = 5000, 100_000
MAX_FILE_BYTES = 2 * 1024**3
MAX_COLUMNS = 5000
MAX_CELLS = 100_000_000
# Distinct texts in an auxiliary column, which gives no channels.
MAX_LABELS = 1000
MAX_FRAMES = 5_000_000
MAX_FRAME_PIXELS = 40_000_000
MAX_LEARNED_STATES = 64
MAX_PARAMETERS = 16
MAX_CONTEXT = 8
# With hidden causes. Every state's heads read every variable, and every pair of objects has a head.
MAX_ATTENDED_VARIABLES = 100
MAX_OBJECTS = 12
MAX_KEYPOINTS = 16
# Things that are found unaided, and those that are pointed at.
MAX_TRACKS, MAX_POINTS = 8, 32
# In the answer to --start.
MAX_RESTAGED_FRAMES = 10_000
# Of a planner, in rows.
MAX_HORIZON = 64
MAX_HISTORY = 64
MAX_EVALUATED_EPISODES = 10_000
# Of pictures before and after an action.
MAX_PAIRS = 50_000
MAX_ACTIONS = 200
