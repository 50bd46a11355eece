"""host OPTIONS RECORDING: a specview to be killed. Asks for long answers without end."""

import pickle
import sys
from pathlib import Path

from specview.sessions.store.writer import Recorder
from tests.support.driver import Driver

options = pickle.loads(Path(sys.argv[1]).read_bytes())
driver = Driver(options, Recorder.create(Path(sys.argv[2])))
while True:
    driver.ask("Count from 1 to 500, one by one.", 500)
