"""Images and detection: resizing, preprocessing, boxes, regions of interest and Detectron's losses."""
