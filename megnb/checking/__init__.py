"""The Checker: is a kernel right, and if not, where is it wrong?"""
