def redraw(store, requests):
    return [], []
