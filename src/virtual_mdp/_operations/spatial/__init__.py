"""Operations that go by where the grid points lie on the earth."""
