FROM registry.lab:5000/python:latest
WORKDIR /app
COPY median .
