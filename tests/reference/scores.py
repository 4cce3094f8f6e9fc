import torch


def roi_score_pool(inputs, num_classes):
    def total(k):
        return sum(input[:, k::num_classes].flatten(1).sum(1) for input in inputs)

    return torch.stack([total(k) for k in range(num_classes)], dim=1)


def roi_score_reshape(scores, boxes, num_images, max_boxes=None, fill_value=0.0):
    """Rows that belong to no image, or that do not fit, are dropped."""
    images = boxes[:, 0].double()
    of_image = [scores[images.floor() == image] for image in range(num_images)]
    if max_boxes is None:
        max_boxes = max(map(len, of_image), default=0)
    tables = [torch.nn.functional.pad(rows.T, (0, max_boxes - len(rows)), value=fill_value)[None] for rows in of_image]
    return torch.cat([scores.new_zeros(0, scores.shape[1], max_boxes), *tables])[..., None]
