#!/usr/bin/env bash
# usage: run.sh PYTHON SCRIPT
PYTHONPATH=$PWD/python PYTHONDONTWRITEBYTECODE=1 exec "$@"
