"""Measure sayso against llama.cpp's servers, over HTTP, on one model file."""
