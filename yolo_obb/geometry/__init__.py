"""Boxes as four corners: conversion, exact overlap, NMS and affine maps."""
