from settings_fixtures import *  # noqa: F403
