#!/bin/sh
sed -i 's/sort/sort -g/' /app/median
