ifeq ($(OS),Windows_NT)
PYTHON ?= python
PY := .venv/Scripts/python
else
PYTHON ?= python3
PY := .venv/bin/python
endif
PRESET ?= small
ROWS ?= all
PYTEST = OMP_NUM_THREADS=1 $(PY) -m pytest -q -n 2 --dist loadfile

.PHONY: setup demo test test-all tables bench

setup: .venv/ready

.venv/ready: requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; name one with make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(PY) -m pip install --quiet -r requirements.txt
	@$(PY) -c 'import en_core_web_sm' 2>/dev/null \
		|| $(PY) -m spacy download en_core_web_sm 2>/dev/null \
		|| echo "spaCy's en_core_web_sm could not be downloaded; dslim/bert-base-NER will tag entities."
	@touch $@

demo: setup
	$(PY) train.py --model concaps --lambdas 1,0.01,0.01,0.1
	$(PY) evaluate.py

test: setup
	$(PYTEST) -m "not slow"

test-all: setup
	$(PYTEST)

# make tables CORPUS=corpora/openstax PRESET=warm ROWS=main
tables: setup
	$(PY) -m experiments.tables $(if $(CORPUS),--data "$(CORPUS)") --preset $(PRESET) --rows $(ROWS) $(FLAGS)

bench: setup
	$(PY) -m experiments.bench
