#!/bin/sh
if [ "$(/app/median 100 9 20)" = 20 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
