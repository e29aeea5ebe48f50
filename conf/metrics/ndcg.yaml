ndcg:
  _target_: permlab.training.NDCG
