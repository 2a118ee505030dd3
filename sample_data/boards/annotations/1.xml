<annotation>
<filename>1.png</filename>
<object><name>square</name><bndbox><xmin>47</xmin><ymin>28</ymin><xmax>59</xmax><ymax>40</ymax></bndbox></object>
<object><name>triangle</name><bndbox><xmin>24</xmin><ymin>16</ymin><xmax>41</xmax><ymax>32</ymax></bndbox></object>
<object><name>circle</name><bndbox><xmin>2</xmin><ymin>24</ymin><xmax>20</xmax><ymax>42</ymax></bndbox></object>
</annotation>
