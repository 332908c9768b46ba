#!/bin/bash
# Crashes the kernel.
echo c >/proc/sysrq-trigger
