"""Sections -> layers -> parameters -> planned buffers; forward, backward and update. It knows no boxes."""
