#!/bin/bash
# Says which files the modules come from.
set -eu
modinfo --filename ib_core rdma_rxe | cut -d / -f 5-
