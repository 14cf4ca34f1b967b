class Relaxed:
    is_whole = False

    def __init__(self, *a):
        pass

    def maximize(self, w, s):
        return iter(())
